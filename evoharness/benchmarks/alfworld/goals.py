"""The six goal conditions, in PDDL. The parser matches them, and the writer fills them in."""

from evoharness.benchmarks.alfworld.game import Family

_TYPES = "(objecttype ?o {thing}) (receptacletype ?r {target})"
_SOME = "(and (exists (?r - receptacle) (exists (?o - object) (and %s))))"

GOALS: dict[Family, str] = {
    "pick": _SOME % f"(inreceptacle ?o ?r) {_TYPES}",
    "clean": _SOME % f"(cleanable ?o) {_TYPES} (isclean ?o) (inreceptacle ?o ?r)",
    "heat": _SOME % f"(heatable ?o) {_TYPES} (ishot ?o) (inreceptacle ?o ?r)",
    "cool": _SOME % f"(coolable ?o) {_TYPES} (iscool ?o) (inreceptacle ?o ?r)",
    "look": """(and
        (exists (?ot - object ?r - receptacle ?a - agent ?l - location)
            (and (objecttype ?ot {target}) (toggleable ?ot) (istoggled ?ot)
                 (receptacleatlocation ?r ?l) (atlocation ?a ?l) (inreceptacle ?ot ?r)))
        (exists (?o - object ?a - agent) (and (objecttype ?o {thing}) (holds ?a ?o))))""",
    "pick2": """(and (exists (?r - receptacle) (exists (?o1 - object)
        (and (objecttype ?o1 {thing}) (receptacletype ?r {target}) (inreceptacle ?o1 ?r)
             (exists (?o2 - object)
                 (and (not (= ?o1 ?o2)) (objecttype ?o2 {thing}) (receptacletype ?r {target})
                      (inreceptacle ?o2 ?r)))))))""",
}

; The rules of generated games, for the official engine. `native.py` must agree with them.
(define (domain household)
  (:requirements :adl :typing)
  (:types agent location receptacle object rtype otype)
  (:predicates
    (atlocation ?a - agent ?l - location)
    (holds ?a - agent ?o - object)
    (holdsany ?a - agent)
    (receptacletype ?r - receptacle ?t - rtype)
    (receptacleatlocation ?r - receptacle ?l - location)
    (cancontain ?rt - rtype ?ot - otype)
    (openable ?r - receptacle) (opened ?r - receptacle)
    (objecttype ?o - object ?t - otype)
    (objectatlocation ?o - object ?l - location)
    (inreceptacle ?o - object ?r - receptacle)
    (isreceptacleobject ?o - object)
    (inreceptacleobject ?inner - object ?outer - object)
    (pickupable ?o - object)
    (cleanable ?o - object) (isclean ?o - object)
    (heatable ?o - object) (ishot ?o - object)
    (coolable ?o - object) (iscool ?o - object)
    (sliceable ?o - object) (issliced ?o - object)
    (toggleable ?o - object) (istoggled ?o - object)
    ; The planner drops an action that has no effect, so looking leaves a mark.
    (noticed ?x - object))

  (:action walk
    :parameters (?a - agent ?from - location ?to - location ?r - receptacle)
    :precondition (and (atlocation ?a ?from) (receptacleatlocation ?r ?to))
    :effect (and (not (atlocation ?a ?from)) (atlocation ?a ?to)))

  (:action unclose
    :parameters (?a - agent ?l - location ?r - receptacle)
    :precondition (and (atlocation ?a ?l) (receptacleatlocation ?r ?l)
                       (openable ?r) (not (opened ?r)))
    :effect (opened ?r))

  (:action shut
    :parameters (?a - agent ?l - location ?r - receptacle)
    :precondition (and (atlocation ?a ?l) (receptacleatlocation ?r ?l) (opened ?r))
    :effect (not (opened ?r)))

  (:action take
    :parameters (?a - agent ?l - location ?r - receptacle ?o - object)
    :precondition (and (atlocation ?a ?l) (receptacleatlocation ?r ?l) (inreceptacle ?o ?r)
                       (pickupable ?o) (not (holdsany ?a)) (or (opened ?r) (not (openable ?r))))
    :effect (and (holds ?a ?o) (holdsany ?a)
                 (not (inreceptacle ?o ?r)) (not (objectatlocation ?o ?l))))

  (:action place
    :parameters (?a - agent ?l - location ?r - receptacle ?o - object ?rt - rtype ?ot - otype)
    :precondition (and (atlocation ?a ?l) (receptacleatlocation ?r ?l) (holds ?a ?o)
                       (receptacletype ?r ?rt) (objecttype ?o ?ot) (cancontain ?rt ?ot)
                       (or (opened ?r) (not (openable ?r))))
    :effect (and (inreceptacle ?o ?r) (objectatlocation ?o ?l)
                 (not (holds ?a ?o)) (not (holdsany ?a))))

  (:action wash
    :parameters (?a - agent ?l - location ?r - receptacle ?o - object)
    :precondition (and (atlocation ?a ?l) (receptacleatlocation ?r ?l) (holds ?a ?o) (cleanable ?o)
                       (or (receptacletype ?r sinkbasintype) (receptacletype ?r sinktype)))
    :effect (isclean ?o))

  (:action warm
    :parameters (?a - agent ?l - location ?r - receptacle ?o - object)
    :precondition (and (atlocation ?a ?l) (receptacleatlocation ?r ?l) (holds ?a ?o) (heatable ?o)
                       (receptacletype ?r microwavetype))
    :effect (and (ishot ?o) (not (iscool ?o))))

  (:action chill
    :parameters (?a - agent ?l - location ?r - receptacle ?o - object)
    :precondition (and (atlocation ?a ?l) (receptacleatlocation ?r ?l) (holds ?a ?o) (coolable ?o)
                       (receptacletype ?r fridgetype))
    :effect (and (iscool ?o) (not (ishot ?o))))

  (:action light
    :parameters (?a - agent ?l - location ?r - receptacle ?o - object)
    :precondition (and (atlocation ?a ?l) (receptacleatlocation ?r ?l) (inreceptacle ?o ?r)
                       (toggleable ?o))
    :effect (istoggled ?o))

  (:action cut
    :parameters (?a - agent ?l - location ?o - object ?k - object)
    :precondition (and (atlocation ?a ?l) (objectatlocation ?o ?l) (sliceable ?o) (holds ?a ?k)
                       (or (objecttype ?k knifetype) (objecttype ?k butterknifetype)))
    :effect (issliced ?o))

  (:action survey
    :parameters (?a - agent ?l - location ?r - receptacle)
    :precondition (and (atlocation ?a ?l) (receptacleatlocation ?r ?l))
    :effect (noticed ?r))

  (:action describe
    :parameters (?a - agent ?o - object)
    :precondition (holds ?a ?o)
    :effect (noticed ?o))

  (:action look
    :parameters (?a - agent ?l - location)
    :precondition (atlocation ?a ?l)
    :effect (noticed ?l))

  (:action inventory :parameters (?a - agent) :precondition () :effect (noticed ?a))
  $help)

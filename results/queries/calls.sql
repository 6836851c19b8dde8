-- How many harness calls of each kind does an episode make?
PIVOT (SELECT study, benchmark, split, agent, evolver, conditions, verb, calls_per_episode FROM call_mix)
ON verb IN ('track', 'commit', 'recall', 'note', 'load_skill') USING round(first(calls_per_episode), 2)
ORDER BY study, benchmark, split, agent, evolver;

-- Which tasks did the baseline pass and the evolved harness fail? `evoharness show` takes the ids.
SELECT
    study, benchmark, split, agent, evolved.evolver, seed, task,
    evolved.episode_id AS failed, base.episode_id AS baseline
FROM episodes evolved
JOIN episodes base USING (study, benchmark, phase, split, conditions, agent, seed, task)
WHERE base.evolver = 'none' AND base.success AND evolved.evolver <> 'none' AND NOT evolved.success
ORDER BY ALL;

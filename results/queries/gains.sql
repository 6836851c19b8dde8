-- Which gains are real? In percentage points, with 95% intervals.
SELECT
    study, benchmark, split, agent, evolver,
    round(100 * base_rate, 1) AS base, round(100 * gain, 1) AS gain,
    round(100 * ci_low, 1) AS low, round(100 * ci_high, 1) AS high,
    verdict, n_seeds, n_tasks, tasks_missing
FROM gains
ORDER BY study, benchmark, split, agent, gain DESC;

-- What does a point of gain cost?
SELECT
    study, benchmark, split, agent, evolver, round(100 * gain, 1) AS gain, verdict, extra_usd,
    usd_per_point
FROM gains
ORDER BY study, benchmark, split, usd_per_point NULLS LAST, gain DESC;

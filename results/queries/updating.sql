-- Which evolver writes the most useful harness?
SELECT
    study, benchmark, split, evolver, round(100 * gain, 1) AS gain,
    round(100 * ci_low, 1) AS low, round(100 * ci_high, 1) AS high, verdict
FROM harness_updating
ORDER BY study, benchmark, split, gain DESC;

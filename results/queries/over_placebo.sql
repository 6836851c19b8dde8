-- Is a gain more than the effect of more text in the prompt?
SELECT
    study, benchmark, split, agent, evolver, round(100 * gain, 1) AS gain,
    round(100 * gain_over_placebo, 1) AS over_placebo,
    round(100 * placebo_low, 1) AS low, round(100 * placebo_high, 1) AS high
FROM gains
WHERE gain_over_placebo IS NOT NULL
ORDER BY study, benchmark, split, agent, over_placebo DESC;

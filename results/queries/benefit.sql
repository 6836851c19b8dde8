-- Which agent benefits most, and how much of its best gain is luck?
SELECT
    study, benchmark, split, agent, round(100 * base_rate, 1) AS base, best_evolver,
    round(100 * gain_max, 1) AS best, round(100 * gain_mean, 1) AS mean,
    round(100 * gain_crossfit, 1) AS crossfit,
    round(100 * crossfit_low, 1) AS low, round(100 * crossfit_high, 1) AS high
FROM harness_benefit
ORDER BY study, benchmark, split, base_rate;

-- Does the weakest agent with its best evolver catch the strongest with its worst?
-- Best and worst are picked on these same scores, which flatters the weak agent.
WITH ends AS (
    SELECT
        study, benchmark, phase, split, conditions,
        first(agent ORDER BY base, rate DESC, agent, evolver) AS agent_a,
        first(evolver ORDER BY base, rate DESC, agent, evolver) AS evolver_a,
        first(agent ORDER BY base DESC, rate, agent, evolver) AS agent_b,
        first(evolver ORDER BY base DESC, rate, agent, evolver) AS evolver_b
    FROM gains
    JOIN (
        SELECT study, benchmark, phase, split, conditions, agent, rate AS base
        FROM rates WHERE evolver = 'none' AND family = 'all'
    ) USING (study, benchmark, phase, split, conditions, agent)
    WHERE NOT control AND gain IS NOT NULL
    GROUP BY ALL
)
SELECT
    study, benchmark, split,
    agent_a AS weakest, evolver_a AS its_best, round(100 * rate_a, 1) AS weak_rate,
    agent_b AS strongest, evolver_b AS its_worst, round(100 * rate_b, 1) AS strong_rate,
    round(100 * difference, 1) AS difference,
    round(100 * ci_low, 1) AS low, round(100 * ci_high, 1) AS high
FROM ends
JOIN contrasts
    USING (study, benchmark, phase, split, conditions, agent_a, evolver_a, agent_b, evolver_b)
WHERE family = 'all' AND agent_a <> agent_b
ORDER BY study, benchmark, split;

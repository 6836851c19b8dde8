-- What is each agent's pass rate (%) under each evolver?
PIVOT (SELECT study, benchmark, phase, split, agent, evolver, rate, conditions FROM rates WHERE family = 'all')
ON evolver USING round(100 * first(rate), 1)
GROUP BY study, benchmark, phase, split, agent, conditions
ORDER BY study, benchmark, phase, split, agent;

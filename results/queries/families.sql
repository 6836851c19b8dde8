-- How does each method do (%) on each task family?
PIVOT (SELECT study, benchmark, split, agent, evolver, conditions, family, rate FROM rates WHERE phase = 'evaluate')
ON family USING round(100 * first(rate), 1)
ORDER BY study, benchmark, split, agent, evolver;

-- Why were edits rejected?
SELECT study, evolver, op, problem, count(*) AS edits
FROM edits
WHERE NOT accepted
GROUP BY ALL
ORDER BY study, evolver, edits DESC;

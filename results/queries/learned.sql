-- What did each evolver learn? The five most used entries of each final harness, in its first seed.
WITH final AS (
    SELECT study, benchmark, agent, evolver, arg_min(harness, seed) AS harness
    FROM harnesses WHERE latest AND evolver <> 'none' GROUP BY ALL
)
SELECT study, benchmark, agent, evolver, uses, kind, title, text
FROM final JOIN harness_entries USING (harness)
QUALIFY row_number() OVER (
    PARTITION BY study, benchmark, agent, evolver ORDER BY uses DESC, entry_id
) <= 5
ORDER BY study, benchmark, agent, evolver, uses DESC;

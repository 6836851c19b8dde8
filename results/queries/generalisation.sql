-- Does the gain on seen tasks carry over to unseen ones?
SELECT
    study, benchmark, agent, evolver,
    round(100 * gain_seen, 1) AS seen, round(100 * gain_unseen, 1) AS unseen,
    round(100 * gain_gap, 1) AS gap, round(100 * ci_low, 1) AS low, round(100 * ci_high, 1) AS high,
    round(calls_seen, 2) AS calls_seen, round(calls_unseen, 2) AS calls_unseen
FROM seen_unseen
WHERE family = 'all' AND evolver <> 'none';

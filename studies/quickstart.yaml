# Runs offline in seconds: rule-based agents on generated household games (not ALFWorld).
name: quickstart
benchmarks:
  household: {max_steps: 30}
agents:
  asks: {model: rules, mode: inline}      # spends a step on each harness call
  told: {model: rules, mode: always_on}   # is shown the harness on every turn
evolvers:
  miner: {method: miner}
  forgetful: {method: miner, capacity: 8}
  placebo: {method: placebo}
protocol:
  evolve: {split: train, tasks: 64, batch: 16}
  evaluate: {splits: [seen, unseen], tasks: 60}
seeds: [0, 1, 2]
tune:                                     # what is a harness call worth to `asks`?
  agent: asks
  evolver: miner
  grid: {max_calls: [0, 1, null]}
  prices: {call_price: [0, 0.5, 5]}

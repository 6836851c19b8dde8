# Is a missing gain the fault of the update, or of the agent that cannot use it? Each heir is given
# another run's final harness, frozen. It needs only the games: evoharness data alfworld
name: transplant

benchmarks:
  alfworld: {max_steps: 30}

agents:
  asks: {model: rules, mode: inline}
  ignores: {model: rules, mode: none}
  asks-with-ignorers-harness: {model: rules, mode: inline, harness: {agent: ignores, evolver: miner}}
  asks-with-placebo-harness: {model: rules, mode: inline, harness: {agent: asks, evolver: placebo}}
  ignores-with-askers-harness: {model: rules, mode: none, harness: {agent: asks, evolver: miner}}

evolvers:
  miner:
  placebo:

cross:
  - {agents: [asks, ignores]}
  - agents: [asks-with-ignorers-harness, asks-with-placebo-harness, ignores-with-askers-harness]
    evolvers: []

protocol:
  evolve: {split: train, tasks: 128, batch: 16}
  evaluate: {splits: [seen, unseen]}
seeds: [0, 1, 2, 3, 4]

"""What the chart, the operator, agents and commands tell each other."""

"""The real loop that a landscape predicts: draw samples, let groups pick among them, fit the picks.

`rounds` has that loop, for any learner. `start` measures samples and forecasts them, and `audit`
judges whether the learner took up what the curation asked for.
"""

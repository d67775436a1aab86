"""Retraining with any number of groups, real data, prompts and schedules.

This extends `landscapes`, which has the paper's setting of two groups. Each step is

    p' = s p0 + (1 - s) p W,

where s is the share of real data, and a curation rule (see `rule`) gives the weights W. In the
paper's rule, W = sum q_i H_i, where q_i is a group's share of the curation and H_i the factor by
which it favours an atom. Each prompt keeps its mass.

Prompts with equally many replies are computed together, as a pool. A pool's arrays have the axes
(prompt, atom) or (prompt, group, atom). A landscape without prompts is one pool of one prompt.
"""

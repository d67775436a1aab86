"""Retraining with any number of groups, real data, prompts and schedules.

This extends `landscapes`, which has the paper's setting of two groups. Each step is

    p' = s p0 + (1 - s) p W,    W = sum over groups of q_i H_i,

where s is the share of real data, q_i a group's share of the curation, and H_i the factor by which
its curators favour an atom. Each prompt keeps its mass, and is curated by itself.

Prompts with equally many replies are computed together, as a pool. A pool's arrays have the axes
(prompt, atom) or (prompt, group, atom). A landscape without prompts is one pool of one prompt.
"""

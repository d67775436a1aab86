"""Retraining on curated samples: landscapes, their audit, their dynamics and their limit.

An atom is an output that the model can give. It has a mass p, and a reward from each of two groups,
r1 and r2. Each step of retraining multiplies p by a factor W, in which the first group has the
weight q. A group's basin, S1 or S2, holds the atoms within eps of its best reward. The masses in
the two basins are a and b, the mass outside both is m, and rho is the largest W outside.
"""

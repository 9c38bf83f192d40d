"""Sparse Jacobians and Hessians.

`trace` records the steps that a tangent goes through, `links` says which elements each step
connects, and `jacobians` colours the pattern that results and pushes one tangent for each colour.
"""

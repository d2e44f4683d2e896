"""Tests that train to convergence, which is too slow for the suite.

pytest -n 2 --dist loadscope benchmarks/learning
"""

"""A seeded campaign of faults: python -m tests.campaign --trials 2000"""

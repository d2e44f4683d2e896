"""Devices, replicas, and reduction across workers."""

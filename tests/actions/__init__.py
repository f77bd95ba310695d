"""Schedules, timers and actions. Most of these tests share one fleet."""

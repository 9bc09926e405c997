"""Answering the questions that a program asks about devices."""

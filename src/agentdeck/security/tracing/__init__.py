"""The exec trace: a record of every program that starts, which changes nothing that a program does."""

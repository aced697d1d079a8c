"""Commands that test or show off this machine: doctor, probe and demo."""

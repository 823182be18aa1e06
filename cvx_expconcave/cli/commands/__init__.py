"""What each command computes and reports. `app` imports one only to run it, which keeps `--help` quick."""

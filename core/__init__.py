"""What every part shares: settings, types, protocols, networks, maths and the run folder."""

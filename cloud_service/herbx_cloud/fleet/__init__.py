"""The stations: who belongs, where each is, what it last said, and whether it has drifted."""

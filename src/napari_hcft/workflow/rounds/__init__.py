"""Making rounds: what comes next, and the stages that each kind of round goes through."""

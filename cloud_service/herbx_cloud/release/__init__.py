"""From a snapshot to the fleet: candidates, their assessment, rollouts and downloads."""

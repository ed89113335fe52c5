"""One function per task, with its options and results. Nodes, commands, batch jobs and Python all call these."""

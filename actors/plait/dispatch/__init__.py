"""Getting work to a process: brokers, publishing, consuming and the sweeper."""

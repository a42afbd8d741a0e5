"""Running a command under nsys on every rank, and keeping the result safe."""

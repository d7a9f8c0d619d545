"""Pure tensor maths. Arrays are [time, env, ...]; nothing here has state, defaults or a communicator."""

from rl_mpi.envs.builtin import register_tasks
register_tasks()

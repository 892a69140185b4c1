name: cupy

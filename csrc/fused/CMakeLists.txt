tsrt_add_module(_fused
  binding.cpp channel_mixing.cpp channel_pooling.cpp patching.cpp rollouts.cpp scaling.cpp)

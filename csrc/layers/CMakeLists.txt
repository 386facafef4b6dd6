tsrt_add_module(_layers attention.cpp binding.cpp linear.cpp)

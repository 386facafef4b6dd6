tsrt_add_module(_llm attention.cpp binding.cpp)

// What the manual's fragments take a Metal renderer to have.
MTL::Device *device;
MTL::Library *library;
MTL::ComputeCommandEncoder *compute_encoder;
MTL::Texture *color;
kiln_extent render_size, display_size;
bool camera_was_cut;

int log_error(const char *message);

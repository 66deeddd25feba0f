// What the manual's fragments take a D3D12 renderer to have.
ID3D12Device *device;
ID3D12GraphicsCommandList *list;
ID3D12Resource *color, *depth;
const D3D12_SHADER_BYTECODE *bytecode;
kiln_extent render_size, display_size;
uint32_t frames_in_flight;
bool has_16_bit_ops, camera_was_cut;

int log_error(const char *message);

{
  global: stowage_*;
  local: *;
};

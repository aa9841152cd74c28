mod files;
mod identities;
mod text;

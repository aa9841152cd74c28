mod divisions;
mod files;
mod identities;
mod text;

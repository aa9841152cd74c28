//! One word for each variant of an enum. The text form uses it, and so does PTX wherever PTX has such a word.

pub trait Spelled: Copy + 'static {
    const ALL: &'static [Self];

    fn word(self) -> &'static str;

    fn from_word(word: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|variant| variant.word() == word)
    }
}

macro_rules! spell {
    ($name:ident { $($variant:ident $(($($payload:tt)*))? = $word:literal),* $(,)? }) => {
        impl $crate::words::Spelled for $name {
            const ALL: &'static [Self] = &[$($name::$variant $(($($payload)*))?),*];

            fn word(self) -> &'static str {
                match self {
                    $($name::$variant $(($($payload)*))? => $word),*
                }
            }
        }
    };
}

/// Declares an enum of plain variants with their words.
macro_rules! words {
    ($(#[$about:meta])* $name:ident { $($(#[$note:meta])* $variant:ident = $word:literal),* $(,)? }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[$note])* $variant),*
        }

        $crate::words::spell!($name { $($variant = $word),* });
    };
}

pub(crate) use {spell, words};

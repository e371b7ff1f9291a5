//! Reasons, and the tables that declare them. `docs/warnings.md` is generated from those tables.

use std::fmt;

/// The reason of a condition or an Event: one CamelCase word.
///
/// The daemons of this repository declare theirs with [`reasons!`](crate::reasons), which documents them. Any
/// other provider may simply pass a string to [`Problem::fix`](crate::Problem::fix).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize)]
pub struct Reason(#[doc(hidden)] pub &'static str);

impl Reason {
    /// The word itself.
    pub fn as_str(self) -> &'static str {
        self.0
    }
}

impl From<&'static str> for Reason {
    fn from(word: &'static str) -> Self {
        Self(word)
    }
}

impl PartialEq<&str> for Reason {
    fn eq(&self, word: &&str) -> bool {
        self.0 == *word
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

/// One table of reasons, as [`reasons!`](crate::reasons) builds it. All text is Markdown.
#[derive(Clone, Copy, Debug)]
pub struct ReasonTable {
    /// The heading of the first column, such as "On a Node".
    pub heading: &'static str,
    /// A paragraph above the table, or nothing.
    pub introduction: &'static str,
    /// Some reasons, their cause, and the fix.
    pub rows: &'static [(&'static [Reason], &'static str, &'static str)],
}

/// Declares a constant for each reason, and `TABLES` for [`Reference::reasons`](crate::Reference::reasons).
///
/// A row without `= "Word"` adds advice on a reason that is declared elsewhere. The tables do not use the constants
/// that they declare, so a private one that no code gives is reported as dead code.
///
/// ```
/// ccm_core::reasons! {
///     pub(crate) const;
///     "On a Service", "" {
///         POOL_EXHAUSTED = "PoolExhausted": "No address is free" => "Widen `--pool`";
///     }
/// }
/// assert_eq!(TABLES[0].rows[0].0, [POOL_EXHAUSTED]);
/// ```
#[macro_export]
macro_rules! reasons {
    (@declare $visibility:vis, $name:ident) => {};
    (@declare $visibility:vis, $name:ident $word:literal) => {
        #[doc = concat!("`", $word, "`")]
        $visibility const $name: $crate::Reason = $crate::Reason($word);
    };
    (@value $name:ident) => { $name };
    (@value $name:ident $word:literal) => { $crate::Reason($word) };
    ($visibility:vis const; $($heading:literal, $introduction:literal {
        $($($name:ident $(= $word:literal)?),+ : $cause:literal => $fix:literal;)+
    })+) => {
        $($($($crate::reasons!(@declare $visibility, $name $($word)?);)+)+)+
        pub(crate) const TABLES: &[$crate::ReasonTable] = &[$($crate::ReasonTable {
            heading: $heading,
            introduction: $introduction,
            rows: &[$((&[$($crate::reasons!(@value $name $($word)?)),+], $cause, $fix)),+],
        }),+];
    };
}

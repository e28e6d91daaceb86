use std::fmt;
use std::str::FromStr;

/// The SQL dialect, which determines a statement's grammar and semantics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Dialect {
    #[default]
    Databricks,
    Postgres,
}

impl Dialect {
    /// Returns `name` as a delimited identifier.
    pub fn quote_identifier(self, name: &str) -> String {
        match self {
            Self::Databricks => format!("`{}`", name.replace('`', "``")),
            Self::Postgres => format!("\"{}\"", name.replace('"', "\"\"")),
        }
    }

    /// Returns `text` as a string literal.
    pub fn quote_string(self, text: &str) -> String {
        match self {
            Self::Databricks => format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'")),
            Self::Postgres => format!("'{}'", text.replace('\'', "''")),
        }
    }
}

impl FromStr for Dialect {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.trim().to_lowercase().as_str() {
            "databricks" | "spark" => Ok(Self::Databricks),
            "postgres" | "postgresql" => Ok(Self::Postgres),
            _ => Err(format!("unknown dialect '{name}': use databricks or postgres")),
        }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Databricks => "databricks",
            Self::Postgres => "postgres",
        })
    }
}

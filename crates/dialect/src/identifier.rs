//! PostgreSQL's keywords, and the quoting of identifiers.

/// The keywords that an identifier must be quoted to use, by `pg_get_keywords().catcode`.
const KEYWORDS: [(&str, &str); 3] = [
    (
        "R",
        "all analyse analyze and any array as asc asymmetric both case cast check collate column constraint \
         create current_catalog current_date current_role current_time current_timestamp current_user \
         default deferrable desc distinct do else end except false fetch for foreign from grant group having \
         in initially intersect into lateral leading limit localtime localtimestamp not null offset on only \
         or order placing primary references returning select session_user some symmetric table then to \
         trailing true union unique user using variadic when where window with",
    ),
    (
        "T",
        "authorization binary collation concurrently cross current_schema freeze full ilike inner is isnull \
         join left like natural notnull outer overlaps right similar tablesample verbose",
    ),
    (
        "C",
        "between bigint bit boolean char character coalesce dec decimal exists extract float greatest \
         grouping inout int integer interval least national nchar none normalize nullif numeric out overlay \
         position precision real row setof smallint substring time timestamp treat trim values varchar \
         xmlattributes xmlconcat xmlelement xmlexists xmlforest xmlnamespaces xmlparse xmlpi xmlroot \
         xmlserialize xmltable",
    ),
];

/// Returns `name` as a PostgreSQL identifier, in quotes only if it needs them.
pub fn quote_identifier(name: &str) -> String {
    let is_plain = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| matches!(character, 'a'..='z' | '0'..='9' | '_'))
        && !list_keywords().any(|(keyword, _)| keyword == name);
    if is_plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// Returns each keyword with its category.
pub fn list_keywords() -> impl Iterator<Item = (&'static str, &'static str)> {
    KEYWORDS.into_iter().flat_map(|(category, words)| words.split(' ').map(move |word| (word, category)))
}

//! The relations of a view, and the SQL join that follows each.

use cdfsql_cdf::{ConnectionKind, InstanceSource, PropertyType, View, ViewId};

/// The parts of a join whose spelling depends on the SQL dialect.
pub trait JoinSyntax {
    /// Returns `name` as an identifier.
    fn format_identifier(&self, name: &str) -> String {
        name.to_owned()
    }

    /// Returns `text` as a string literal.
    fn format_string(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }

    /// Returns the condition that the expression `array` contains the expression `element`.
    fn format_membership(&self, array: &str, element: &str) -> String {
        format!("array_contains({array}, {element})")
    }
}

/// For hints, which are written before a dialect is known.
struct DefaultSyntax;

impl JoinSyntax for DefaultSyntax {}

/// A direct relation or a connection of a view.
pub struct ViewRelation<'a> {
    pub name: &'a str,
    pub description: Option<&'a str>,
    /// `None` for a direct relation whose target the data model does not declare.
    pub target: Option<&'a ViewId>,
    /// Whether an instance can have several targets.
    pub is_list: bool,
    view: &'a View,
    /// `None` for a direct relation.
    connection: Option<&'a ConnectionKind>,
}

impl<'a> ViewRelation<'a> {
    /// Lists the direct relations of `view`, and then its connections.
    pub fn list_relations(view: &'a View) -> impl Iterator<Item = Self> {
        let direct = view.properties.iter().filter_map(move |property| {
            let PropertyType::Direct { target } = &property.kind else { return None };
            Some(Self {
                name: &property.name,
                description: property.description.as_deref(),
                target: target.as_ref(),
                is_list: property.list,
                view,
                connection: None,
            })
        });
        direct.chain(view.connections.iter().map(move |connection| Self {
            name: &connection.name,
            description: connection.description.as_deref(),
            target: Some(&connection.target),
            is_list: true,
            view,
            connection: Some(&connection.kind),
        }))
    }

    /// Returns `direct`, `reverse` or `edge`.
    pub fn get_kind_name(&self) -> &'static str {
        match self.connection {
            None => "direct",
            Some(ConnectionKind::ReverseRelation { .. }) => "reverse",
            Some(ConnectionKind::Edge { .. }) => "edge",
        }
    }

    /// Formats the join from the relation's view, with the alias `a`, to `target_table`, with the alias `b`.
    /// `target_view` is the definition of that table, if it is loaded.
    pub fn format_join(
        &self,
        target_table: &str,
        target_view: Option<&View>,
        syntax: &dyn JoinSyntax,
    ) -> String {
        let format_column = |alias: &str, view: Option<&View>, mut name: String| {
            // A derived column yields its name to a property.
            while view.is_some_and(|view| view.find_property_index(&name).is_some()) {
                name.push('_');
            }
            format!("{alias}.{}", syntax.format_identifier(&name))
        };
        let source_id = format_column("a", Some(self.view), "instance_id".to_owned());
        let target_id = format_column("b", target_view, "instance_id".to_owned());
        let (reference, id, is_list) = match self.connection {
            None => (
                format_column("a", Some(self.view), format!("{}_instance_id", self.name)),
                target_id,
                self.is_list,
            ),
            Some(ConnectionKind::ReverseRelation { through, list }) => {
                let property =
                    target_view.and_then(|view| view.properties.get(view.find_property_index(through)?));
                let is_list = property.map_or(*list == Some(true), |property| property.list);
                (format_column("b", target_view, format!("{through}_instance_id")), source_id, is_list)
            }
            Some(ConnectionKind::Edge { edge_type, outwards }) => {
                let (near, far) =
                    if *outwards { ("start_node", "end_node") } else { ("end_node", "start_node") };
                let edge_type = syntax.format_string(&edge_type.to_string());
                return format!(
                    "JOIN cdf_models.edges e ON e.{near}_instance_id = {source_id} AND e.edge_type_instance_id = {edge_type} \
                     JOIN {target_table} b ON {target_id} = e.{far}_instance_id"
                );
            }
        };
        let condition =
            if is_list { syntax.format_membership(&reference, &id) } else { format!("{reference} = {id}") };
        format!("JOIN {target_table} b ON {condition}")
    }
}

pub(crate) fn format_connection_hint(source: &InstanceSource, name: &str) -> Option<String> {
    let view = source.view.as_ref()?;
    let relation = ViewRelation::list_relations(view)
        .find(|relation| relation.connection.is_some() && relation.name.eq_ignore_ascii_case(name))?;
    let join = relation.format_join(&relation.target?.external_id, None, &DefaultSyntax);
    Some(format!(
        "{} is a connection and holds no value; join instead: FROM {} a {join}",
        relation.name, view.id.external_id
    ))
}

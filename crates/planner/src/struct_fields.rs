//! Structs that a connector builds from its own columns, and pushing predicates on them down to those columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray};
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit,
};

/// The binder names the function that reads the field `x` of a struct `field_x`.
const FIELD_ACCESS_PREFIX: &str = "field_";

/// Builds a struct of the strings in `fields`, which in each row are either all NULL, as the struct then is, or
/// all non-NULL. With `is_list`, they are lists of equal length, and the result is a list of structs.
pub fn build_struct_or_null<const N: usize>(fields: [(&str, Expr); N], is_list: bool) -> Expr {
    let (fields, values): (Vec<_>, Vec<_>) =
        fields.into_iter().map(|(name, value)| (Field::new(name, DataType::Utf8, true), value)).unzip();
    let signature = Signature::any(N, Volatility::Immutable);
    ScalarUDF::new_from_impl(StructOrNull { fields: fields.into(), is_list, signature }).call(values)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct StructOrNull {
    fields: Fields,
    is_list: bool,
    signature: Signature,
}

impl StructOrNull {
    fn build_structs(&self, columns: Vec<ArrayRef>) -> Result<ArrayRef> {
        let nulls = columns[0].nulls().cloned();
        Ok(Arc::new(StructArray::try_new(self.fields.clone(), columns, nulls)?))
    }
}

impl ScalarUDFImpl for StructOrNull {
    fn name(&self) -> &str {
        "struct_or_null"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        let item = DataType::Struct(self.fields.clone());
        Ok(if self.is_list { DataType::new_list(item, true) } else { item })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns =
            call.args.iter().map(|value| value.to_array(call.number_rows)).collect::<Result<Vec<_>>>()?;
        if !self.is_list {
            return self.build_structs(columns).map(ColumnarValue::Array);
        }
        // The lists may be slices with different offsets, so each is reduced to the items that it covers.
        let get_items = |column: &ArrayRef| {
            let (lists, offsets) = (column.as_list::<i32>(), column.as_list::<i32>().offsets());
            let start = offsets[0] as usize;
            lists.values().slice(start, offsets[lists.len()] as usize - start)
        };
        let items = self.build_structs(columns.iter().map(get_items).collect())?;
        let lists = columns[0].as_list::<i32>();
        let offsets = arrow::buffer::OffsetBuffer::from_lengths(lists.offsets().lengths());
        let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        Ok(ColumnarValue::Array(Arc::new(ListArray::try_new(field, offsets, items, lists.nulls().cloned())?)))
    }
}

/// Rewrites field accesses, null tests and equalities on results of [`build_struct_or_null`] to use their inputs.
pub(crate) fn inline_struct_fields(expr: Expr) -> Expr {
    if !matches!(expr.exists(|node| Ok(as_struct_call(node).is_some())), Ok(true)) {
        return expr;
    }
    let rewrite = |node: Expr| Ok(rewrite_node(&node).map_or(Transformed::no(node), Transformed::yes));
    expr.clone().transform_up(rewrite).data().unwrap_or(expr)
}

fn rewrite_node(expr: &Expr) -> Option<Expr> {
    match expr {
        Expr::ScalarFunction(call) => {
            let name = call.name().strip_prefix(FIELD_ACCESS_PREFIX)?;
            let (function, values) = as_struct_call(call.args.first()?)?;
            values.get(function.fields.find(name)?.0).cloned()
        }
        Expr::IsNull(operand) => Some(as_struct_call(operand)?.1.last()?.clone().is_null()),
        Expr::IsNotNull(operand) => Some(as_struct_call(operand)?.1.last()?.clone().is_not_null()),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
            rewrite_equality(left, right).or_else(|| rewrite_equality(right, left))
        }
        _ => None,
    }
}

fn rewrite_equality(subject: &Expr, literal: &Expr) -> Option<Expr> {
    let (_, values) = as_struct_call(subject)?;
    let Expr::Literal(ScalarValue::Struct(row), _) = literal else { return None };
    // A NULL field compares differently inside a struct.
    let build_term = |(value, field): (&Expr, &ArrayRef)| {
        let field = field.as_string_opt::<i32>().filter(|field| row.is_valid(0) && field.is_valid(0))?;
        Some(value.clone().eq(lit(field.value(0))))
    };
    values.iter().zip(row.columns()).map(build_term).reduce(|left, right| Some(left?.and(right?)))?
}

fn as_struct_call(expr: &Expr) -> Option<(&StructOrNull, &[Expr])> {
    let Expr::ScalarFunction(call) = expr else { return None };
    Some((call.func.inner().downcast_ref()?, &call.args))
}

"""What is sent to a workspace, through the real SDK."""

import os
import re
import signal
import threading

import pytest
from conftest import ROOT, read_python_blocks

import cdfsql
from cdfsql.databricks import (
    Embedded,
    Federated,
    QueryNotPushdownCompatible,
    RegistrationWarning,
    WorkspaceError,
    warehouse,
)

SCOPE = "cdf_sailboat_sailboat"
NAMED = "SELECT count(*) FROM main.sailboat_sailboat_v1.SmallBoat WHERE name = 'XBOX'"
SERVER = {"host": "127.0.0.1", "user": "databricks", "password": "it's private"}


def test_one_call_creates_everything_and_no_statement_holds_a_secret(create_generator, workspace, simulator):
    generator = create_generator(catalog="plant")
    assert workspace.statements == []
    result = generator.register_udtfs_and_views()
    assert result.failures == []
    assert workspace.list_names("VIEW") == {item.view_id.lower() for item in result.registered_udtfs}
    assert {"small_boat_udtf", "time_series_datapoints_udtf", "cdfsql_rows"} <= workspace.list_names(
        "FUNCTION"
    )
    boat = result["SmallBoat"]
    assert (boat.view_name, boat.view_registered) == ("plant.sailboat_sailboat_v1.SmallBoat", True)
    assert boat.function_info.full_name == "plant.sailboat_sailboat_v1.small_boat_udtf"
    assert workspace.scopes == {SCOPE: simulator.keys}
    assert f"SECRET('{SCOPE}', 'client_secret')" in workspace.get_definition("VIEW", "smallboat")
    assert not any(simulator.keys["client_secret"] in statement for statement in workspace.statements)
    [(path, content)] = workspace.files.items()
    assert content == b"a wheel"
    assert f"""dependencies = '["{path}"]'""" in workspace.get_definition("FUNCTION", "cdfsql_rows")


@pytest.mark.parametrize(
    ("method", "key"),
    [("register_views", "VIEW"), ("register_udtfs", "FUNCTION")],
    ids=["views", "functions"],
)
def test_if_exists_is_honoured(create_generator, workspace, method, key):
    register = getattr(create_generator(), method)
    name = "smallboat" if key == "VIEW" else "small_boat_udtf"
    workspace.scopes = {scope: {"project": scope, "token": "t"} for scope in ("old", "new")}
    register(secret_scope="old")
    assert register(secret_scope="new", if_exists="skip").failures == []
    assert "'project', 'old'" in workspace.get_definition(key, name)
    with pytest.raises(WorkspaceError, match=r"SmallBoat: .*ALREADY_EXISTS"):
        register(secret_scope="new", if_exists="error")
    register(secret_scope="new", if_exists="replace")
    assert "'project', 'new'" in workspace.get_definition(key, name)
    with pytest.raises(ValueError, match="skip, replace or error"):
        register(if_exists="overwrite")


@pytest.mark.parametrize(
    ("own", "given", "used"),
    [(None, None, "first"), ("chosen", None, "chosen"), ("first", "chosen", "chosen")],
)
def test_every_statement_goes_to_the_chosen_warehouse(create_generator, workspace, own, given, used):
    generator = create_generator(warehouse_id=own)
    generator.register_udtfs_and_views(warehouse_id=given)
    generator.create_sql_function("named", NAMED, warehouse_id=given)
    assert workspace.warehouses_used == {used}


def test_a_workspace_without_a_warehouse_is_reported(create_generator, workspace):
    workspace.warehouses = {"classic": "CLASSIC"}
    with pytest.raises(WorkspaceError, match="no SQL warehouse"):
        create_generator().register_views()


def test_a_failure_is_reported_and_not_counted(create_generator, workspace):
    workspace.failing = ["`small_boat_udtf`("]
    with pytest.warns(RegistrationWarning, match="SmallBoat: .*PERMISSION_DENIED"):
        result = create_generator().register_udtfs()
    assert [item.view_id for item in result.failures] == ["SmallBoat"]
    assert result["SmallBoat"].function_info is None
    assert result.total_count == len(result.registered_udtfs) - 1 == len(workspace.list_names("FUNCTION")) - 2


def test_a_slow_statement_is_waited_for(create_generator, workspace):
    workspace.slow = ["`slow`", "`refused`"]
    generator = create_generator()
    created = generator.create_sql_function("slow", NAMED)
    assert created.statement == workspace.statements[-2]
    assert "slow" in workspace.list_names("FUNCTION")
    workspace.failing = ["`refused`"]
    with pytest.raises(RuntimeError, match="PERMISSION_DENIED"):
        generator.create_sql_function("refused", NAMED)


def test_statement_is_cancelled_on_timeout(create_generator, workspace, monkeypatch):
    monkeypatch.setattr(warehouse, "STATEMENT_TIMEOUT_SECONDS", 0)
    workspace.never_finishing = ["`stuck`"]
    with pytest.raises(WorkspaceError, match="timed out after"):
        create_generator().create_sql_function("stuck", NAMED)
    assert workspace.cancelled == workspace.statements[-1:]


def test_ctrl_c_cancels_the_statements_of_every_thread(create_generator, workspace, monkeypatch):
    monkeypatch.setattr(warehouse, "STATEMENT_TIMEOUT_SECONDS", 30)
    monkeypatch.setattr(warehouse, "MAX_POLL_INTERVAL_SECONDS", 0.01)
    workspace.never_finishing = ["VIEW"]
    handle_request, running, lock = workspace.handle_request, set(), threading.Lock()

    def interrupt_once_all_run(method, path, arguments):
        with lock:
            if method == "GET" and "/statements/" in path and path not in running:
                running.add(path)
                if len(running) == 3:
                    os.kill(os.getpid(), signal.SIGINT)
        return handle_request(method, path, arguments)

    monkeypatch.setattr(workspace, "handle_request", interrupt_once_all_run)
    # A process that was started in the background ignores the signal.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        create_generator().register_views(max_workers=3)
    signal.signal(signal.SIGINT, previous_handler)
    assert len(workspace.cancelled) == 3
    assert set(workspace.cancelled) == {
        statement for statement in workspace.statements if "VIEW" in statement
    }


def test_field_name_with_variable_syntax_is_rejected(create_generator):
    sample = NAMED.replace("count(*)", "named_struct('${env:HOME}', name) AS s")
    with pytest.raises(ValueError, match="a field of s"):
        create_generator().create_sql_function("odd", sample, keep_select_list=True)


def test_a_function_is_dropped_only_for_a_working_one_with_other_parameters(create_generator, workspace):
    generator = create_generator()
    generator.create_sql_function("boats", NAMED)
    before = dict(workspace.objects)
    for sample in (NAMED, f"{NAMED} AND space = 'a'"):
        workspace.failing = ["SQL SECURITY"]
        with pytest.raises(WorkspaceError):
            generator.create_sql_function("boats", sample)
        assert workspace.objects == before
    workspace.failing = []
    generator.create_sql_function("boats", f"{NAMED} AND space = 'a'")
    assert workspace.objects.keys() == before.keys()
    assert "`space` STRING" in workspace.get_definition("FUNCTION", "boats")


def test_rejected_sample_sends_no_request(create_generator, workspace, con):
    con.sql(
        "CREATE VIEW main.sailboat_sailboat_v1.here_only AS SELECT * FROM main.sailboat_sailboat_v1.SmallBoat"
    )
    for view in ("SmallBoat", "here_only WHERE name = 'a'"):
        with pytest.raises(QueryNotPushdownCompatible):
            create_generator(client=con).create_sql_function(
                "refused", f"SELECT * FROM main.sailboat_sailboat_v1.{view}"
            )
    assert (workspace.statements, workspace.scopes, workspace.files) == ([], {}, {})


def test_names_are_valid_and_views_never_overwrite_each_other(create_generator, workspace, boundary_project):
    connection, model = boundary_project
    with pytest.warns(RegistrationWarning, match="2 views would get the name small_boat_udtf"):
        result = create_generator(model, connection).register_udtfs_and_views(if_exists="replace")
    assert result.schema_name == "sp-lims_mymodel_1_0"
    assert result["Sample"].view_name == "main.`sp-lims_mymodel_1_0`.Sample"
    assert {item.view_id for item in result.failures} == {"SmallBoat", "Small_Boat"}
    assert {"smallboat", "small_boat"} <= workspace.list_names("VIEW")
    assert "small_boat_udtf" not in workspace.list_names("FUNCTION")
    assert not any("${" in statement for statement in workspace.statements)


def test_existing_scope_only_gains_missing_keys(create_generator, workspace, simulator):
    workspace.scopes = {
        "older": {"project": "p", "token": "t", "unrelated": "x"},
        "linked": {"project": "p", "token": "t", "base_url": "kept"},
    }
    generator = create_generator()
    generator.register_views(secret_scope="linked")
    generator.register_views(secret_scope="older")
    assert workspace.scopes["linked"]["base_url"] == "kept"
    assert workspace.scopes["older"] == {
        "project": "p",
        "token": "t",
        "unrelated": "x",
        "base_url": simulator.base_url,
    }
    assert "unrelated" not in workspace.get_definition("VIEW", "smallboat")


def test_a_key_vault_scope_is_used_as_it_is(create_generator, workspace):
    workspace.scopes = {"vault": {"project": "p", "client-secret": "s"}}
    workspace.read_only_scopes = {"vault"}
    with pytest.warns(RegistrationWarning, match="public address"):
        create_generator().register_views(secret_scope="vault")
    assert "'client_secret', SECRET('vault', 'client-secret')" in workspace.get_definition(
        "VIEW", "smallboat"
    )


def test_key_vault_scope_with_base_url_gives_no_warning(create_generator, workspace, recwarn):
    workspace.scopes = {"vault": {"project": "p", "client-secret": "s", "base-url": "http://127.0.0.1:9"}}
    workspace.read_only_scopes = {"vault"}
    create_generator().register_views(secret_scope="vault")
    assert [warning for warning in recwarn if warning.category is RegistrationWarning] == []
    assert "'base_url', 'http://127.0.0.1:9'" in workspace.get_definition("VIEW", "smallboat")


def test_only_secrets_are_read_through_secret_function(create_generator, workspace, cognite_client):
    generator = create_generator(client=cognite_client)
    generator.register_udtfs_and_views()
    generator.create_sql_function("named", NAMED)
    statements = "".join(workspace.statements)
    assert set(re.findall(r"SECRET\('\w+', '(\w+)'", statements)) == {"client_secret"}
    assert workspace.scopes[SCOPE]["tenant_id"] not in ("unused", *re.findall(r"[\w-]+", statements))
    assert "SECRET(" not in workspace.get_definition("FUNCTION", "small_boat_udtf")
    assert re.findall(r"SECRET\('\w+', '(\w+)'", generator.rewrite_query(NAMED)) == [
        "client_id",
        "client_secret",
    ]


def test_query_is_not_rewritten_for_a_scope_with_only_a_token(create_generator, workspace):
    workspace.scopes = {SCOPE: {"project": "p", "token": "t"}}
    assert create_generator().rewrite_query(NAMED) is None


def test_unreadable_settings_are_referenced_with_a_warning(create_generator, workspace):
    workspace.unreadable_scopes = {SCOPE}
    with pytest.warns(RegistrationWarning, match="redact the values of .*project"):
        create_generator().register_views()
    assert f"SECRET('{SCOPE}', 'project')" in workspace.get_definition("VIEW", "smallboat")


def test_replacing_objects_keeps_grants_and_comments(create_generator, workspace):
    generator, schema = create_generator(), "main.sailboat_sailboat_v1"
    generator.register_udtfs_and_views()
    generator.create_sql_function("named", NAMED)
    grants = {f"{schema}.smallboat": {"analysts": ["SELECT"]}}
    for function in ("small_boat_udtf", "named", "cdfsql_rows"):
        grants[f"{schema}.{function}"] = {"analysts": ["EXECUTE"], "admins": ["EXECUTE", "MANAGE"]}
    workspace.grants = dict(grants)
    generator.register_udtfs_and_views(if_exists="replace")
    generator.create_sql_function("named", f"{NAMED} AND space = 'a'")
    assert {name: granted for name, granted in workspace.grants.items() if granted} == grants
    assert workspace.comments[f"{schema}.smallboat"].keys() >= {None, "length"}


def test_failure_after_drop_names_the_lost_grants(create_generator, workspace):
    generator = create_generator()
    generator.create_sql_function("named", NAMED)
    workspace.grants = {"main.sailboat_sailboat_v1.named": {"analysts": ["EXECUTE"]}}
    workspace.failing = ["`named`("]
    with pytest.raises(WorkspaceError, match="EXECUTE to analysts"):
        generator.create_sql_function("named", f"{NAMED} AND space = 'a'")


def test_udfs_of_an_older_protocol_are_replaced_despite_skip(create_generator, workspace):
    generator = create_generator()
    generator.register_udtfs()
    key = ("FUNCTION", "main.sailboat_sailboat_v1.cdfsql_rows")
    current = workspace.objects[key]
    workspace.objects[key] = re.sub(r"# cdfsql protocol.*\n", "", current)
    generator.register_udtfs()
    assert workspace.objects[key] == current


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("cdfsql-1.0-x86_64.whl is not a supported wheel on this platform", "x86_64 or aarch64"),
        ("OperationalError: the request timed out", "restart the warehouse"),
        ("OperationalError: invalid_client", f"credentials in the secret scope {SCOPE}"),
    ],
)
def test_registration_ends_with_a_read_and_names_the_cause(create_generator, workspace, error, cause):
    workspace.query_error = error
    generator = create_generator()
    for register in (generator.register_views, lambda: generator.create_sql_function("named", NAMED)):
        with pytest.raises(WorkspaceError, match=cause) as raised:
            register()
        assert error in raised.value.message
        assert "`cdfsql_rows`(" in workspace.statements[-1]


def test_federated_registration_ends_with_a_read(create_generator, workspace):
    workspace.query_error = "CANNOT_ESTABLISH_CONNECTION"
    with pytest.raises(WorkspaceError, match=r"can reach 127\.0\.0\.1:5432"):
        create_generator(mode=Federated(**SERVER)).register_views()


def test_classic_warehouse_is_rejected_before_any_statement(create_generator, workspace):
    with pytest.raises(WorkspaceError, match="is classic"):
        create_generator(warehouse_id="classic").register_views()
    assert (workspace.statements, workspace.scopes) == ([], {})


def test_single_architecture_on_serverless_gives_a_warning(create_generator):
    with pytest.warns(RegistrationWarning, match="only a wheel for x86_64"):
        create_generator(warehouse_id="serverless").create_sql_function("named", NAMED)


def test_expiring_token_is_not_stored(create_generator, workspace, cognite_client):
    token = cognite_client.config.credentials.authorization_header()[1]
    keys = {
        "project": cognite_client.config.project,
        "base_url": cognite_client.config.base_url,
        "token": token,
    }
    with pytest.raises(cdfsql.InterfaceError, match="set_cdf_credentials"):
        create_generator(client=keys).register_views()
    assert (workspace.scopes, workspace.statements) == ({}, [])


def test_a_cognite_client_gives_its_credentials(create_generator, workspace, cognite_client, simulator):
    model = cognite_client.data_modeling.data_models.retrieve(
        ("sailboat", "Sailboat", "v1"), inline_views=True
    )[0]
    result = create_generator(model, cognite_client).register_views()
    assert {view.external_id for view in model.views} <= result.by_view_id.keys()
    assert {"client_id", "client_secret", "tenant_id", "cdf_cluster"} <= workspace.scopes[SCOPE].keys()
    with cdfsql.connect(workspace.scopes[SCOPE]) as stored:
        assert stored.sql(NAMED).fetchall()[0][0] > 0


def test_each_architecture_gets_its_wheel(create_generator, workspace, wheel):
    other = wheel.with_name(wheel.name.replace("x86_64", "aarch64"))
    other.write_bytes(b"another wheel")
    create_generator(mode=Embedded(wheels=[wheel, other])).create_sql_function("named", NAMED)
    for path, machine in zip(workspace.files, ("x86_64", "aarch64"), strict=True):
        assert rf'{path} ; platform_machine == \\"{machine}\\"' in workspace.get_definition(
            "FUNCTION", "cdfsql_rows"
        )


def test_federated_mode_keeps_the_password_in_a_scope(create_generator, workspace):
    mode = Federated(**SERVER, certificate="-----BEGIN CERTIFICATE-----")
    generator = create_generator(mode=mode)
    result = generator.register_udtfs_and_views()
    assert result["SmallBoat"].view_registered
    assert (workspace.list_names("FUNCTION"), workspace.files) == (set(), {})
    assert workspace.scopes == {"cdfsql_server_cdfsql": {"user": "databricks", "password": "it's private"}}
    assert workspace.statements[:2] == [
        "CREATE CONNECTION IF NOT EXISTS `cdfsql` TYPE postgresql OPTIONS (host '127.0.0.1', port '5432', "
        "user SECRET('cdfsql_server_cdfsql', 'user'), password SECRET('cdfsql_server_cdfsql', 'password'), "
        "userProvidedServerCertificate '-----BEGIN CERTIFICATE-----')",
        "CREATE FOREIGN CATALOG IF NOT EXISTS `cdfsql` USING CONNECTION `cdfsql` OPTIONS (database 'main')",
    ]
    assert "private" not in repr(mode) + "".join(workspace.statements)
    assert generator.rewrite_query(NAMED) is None
    with pytest.raises(cdfsql.NotSupportedError, match="register_views"):
        generator.register_udtfs()
    create_generator(mode=Federated(**SERVER, port=6543)).register_views(if_exists="replace")
    assert "port '6543'" in workspace.objects["CONNECTION", "cdfsql"]


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        (Embedded, {"tasks": 0}),
        (Embedded, {"wheels": ["missing.whl"]}),
        (Embedded, {"wheels": "one.whl"}),
        (Federated, SERVER | {"host": "https://127.0.0.1"}),
        (Federated, SERVER | {"password": ""}),
    ],
)
def test_invalid_mode_is_rejected_on_construction(mode, options):
    with pytest.raises(ValueError, match=r"must|is not"):
        mode(**options)


def test_a_hand_written_view_is_run_and_checked(create_generator, workspace):
    registry = create_generator(warehouse_id="chosen").udtf_registry
    statement = "CREATE VIEW `main`.`reports`.`v` AS SELECT 1"
    with pytest.raises(WorkspaceError, match="SCHEMA_NOT_FOUND"):
        registry.register_view("main", "reports", "v", statement)
    workspace.objects["SCHEMA", "main.reports"] = ""
    registry.register_view("main", "reports", "v", statement, comment="it's one")
    assert workspace.statements[-2:] == [statement, r"COMMENT ON TABLE `main`.`reports`.`v` IS 'it\'s one'"]
    assert workspace.warehouses_used == {"chosen"}


def test_documentation_examples_run(workspace, demo_config, wheel, monkeypatch, capsys):
    monkeypatch.setenv("CDFSQL_CONFIG", str(demo_config))
    monkeypatch.setenv("SERVER_PASSWORD", "sesame")
    monkeypatch.setattr("databricks.sdk.WorkspaceClient", lambda: workspace.client)
    monkeypatch.setattr("cdfsql.databricks.embedded.build_installed_wheel", lambda directory: wheel)
    namespace = {}
    exec(read_python_blocks(ROOT / "docs/databricks.md"), namespace)
    namespace["con"].close()
    assert {"small_boat_udtf", "boats_named"} <= workspace.list_names("FUNCTION")
    assert "FROM `cdfsql`." in workspace.get_definition("VIEW", "smallboat")
    assert "count_externalId" in capsys.readouterr().out

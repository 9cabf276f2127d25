"""The schema of a Batch AI job.json: API version 2018-03-01, with the two toolkits that 2018-05-01 added."""

import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationInfo,
    model_validator,
)

from app.domain.environment import TASK_VARIABLES
from app.domain.errors import quoted, suggestion
from app.domain.jobs import MAX_PRIORITY
from app.domain.locations import checked_image, checked_input_name, checked_output_name
from app.domain.names import camel_case
from app.domain.validation import Integer
from corral._internal.environment import DEVICE_VARIABLES

_MOST_WARNINGS = 20
_PRIORITIES = {"low": -100, "normal": 0, "high": 100}
# These keys draw no warning. A job that was read from the API has them when it is sent again.
_READ_ONLY_KEYS = """$schema id name type toolType creationTime provisioningState provisioningStateTransitionTime
    executionState executionStateTransitionTime executionInfo jobOutputDirectoryPathSegment"""


class BatchMessage(BaseModel):
    """The base of every part of a job. As in Azure's own clients, a key that is not spelled exactly has no effect."""

    # A validator for each part would take megabytes, on servers that never see such a job.
    model_config = ConfigDict(alias_generator=camel_case, frozen=True, ser_json_timedelta="iso8601", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _warn_of_unknown_keys(cls, data: Any, info: ValidationInfo) -> Any:
        if not isinstance(data, dict):
            return data
        warnings = info.context
        known_keys = [field.alias or name for name, field in cls.model_fields.items()]
        accepted_keys = (*known_keys, *_READ_ONLY_KEYS.split())
        for key in data:
            if key not in accepted_keys and warnings is not None and len(warnings) < _MOST_WARNINGS:
                warnings.append(f"The key {quoted(key)} is ignored; {suggestion(key, known_keys)}")
        return {key: value for key, value in data.items() if value is not None}


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool | int | float) else value


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError("should be letters, digits and '_', with no digit first")
    if name in TASK_VARIABLES or name in DEVICE_VARIABLES:
        raise ValueError(f"{name} is set by Corral; leave it out")
    return name


def _duration(value: Any) -> Any:
    """Accepts ISO 8601, or the form of .NET's TimeSpan: `[DAYS.]HOURS:MINUTES:SECONDS`."""
    if isinstance(value, str):
        time_span = re.fullmatch(r"(?:([0-9]+)\.)?([0-9]+):([0-9]+):([0-9]+)", value)
        if time_span:
            return "P{}DT{}H{}M{}S".format(*time_span.groups(default="0"))
    if not (isinstance(value, str) and value.startswith("P")):
        raise ValueError("should be an ISO 8601 duration, such as PT2H or P7D")
    return value


def _in_key_vault(_: Any) -> None:
    raise ValueError("names a secret in Azure Key Vault, which Corral cannot read; give the value itself")


def _mount_path(path: str) -> str:
    parts = [part for part in path.split("/") if part]
    if not parts or "." in parts or ".." in parts:
        raise ValueError("should be a relative path with no '.' or '..'")
    return "/".join(parts)


def _one_of(*choices: str) -> AfterValidator:
    def choose(value: str) -> str:
        if value.lower() not in choices:
            raise ValueError(f"cannot be {quoted(value)}; {suggestion(value.lower(), choices)}")
        return value

    return AfterValidator(choose)


Text = Annotated[str, BeforeValidator(_as_text)]
Required = Annotated[str, StringConstraints(min_length=1)]
Count = Annotated[Integer, Field(ge=1, le=4096)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
VaultReference = Annotated[Any, AfterValidator(_in_key_vault), Field(exclude=True)]
# The default of a field that may hold a secret, and so is left out of the message that is stored.
WriteOnly = Field(None, exclude=True, repr=False)


class ResourceId(BatchMessage):
    """A reference to another Azure resource, such as a cluster or a file server."""

    id: str


class Script(BatchMessage):
    """The settings that every toolkit has for running a Python script."""

    python_script_file_path: Required
    python_interpreter_path: str = ""


class Caffe2Settings(Script):
    """Caffe2: a script with arguments, run once on each node. Other toolkits extend these settings."""

    command_line_args: str = ""


class MpiScriptSettings(Caffe2Settings):
    """Chainer or Horovod: a script that runs as MPI ranks, by default one on each node."""

    process_count: Count | None = None


class PyTorchSettings(MpiScriptSettings):
    """PyTorch: a script that runs once for each rank."""

    communication_backend: Annotated[str, _one_of("tcp", "gloo", "mpi", "nccl")] = "gloo"


class CaffeSettings(MpiScriptSettings):
    """Caffe: a Python script, or a solver's configuration file."""

    python_script_file_path: str = ""
    config_file_path: str = ""

    @model_validator(mode="after")
    def _check_one_file(self) -> "CaffeSettings":
        if bool(self.python_script_file_path) == bool(self.config_file_path):
            raise ValueError("should have either configFilePath or pythonScriptFilePath")
        return self


class CntkSettings(CaffeSettings):
    """CNTK: a Python script, or a BrainScript configuration file."""

    language_type: Annotated[str, _one_of("brainscript", "python")] = ""

    @model_validator(mode="after")
    def _check_language(self) -> "CntkSettings":
        if self.language_type.lower() not in ("", "brainscript" if self.config_file_path else "python"):
            raise ValueError("should have configFilePath for BrainScript, and pythonScriptFilePath for Python")
        return self


class TensorFlowSettings(Script):
    """TensorFlow: one script, with separate arguments for the master, the workers and the parameter servers."""

    master_command_line_args: str = ""
    worker_command_line_args: str = ""
    parameter_server_command_line_args: str = ""
    worker_count: Count | None = None
    parameter_server_count: Annotated[Integer, Field(ge=0)] | None = None


class CommandLine(BatchMessage):
    """A shell line: the custom toolkit, or the job's preparation."""

    command_line: Required


class CustomMpiSettings(CommandLine):
    """A shell line that runs as MPI ranks."""

    process_count: Count | None = None


class RegistryCredentials(BatchMessage):
    """The login for a private image registry."""

    username: str
    password: str | None = WriteOnly
    password_secret_reference: VaultReference = None


class ImageSourceRegistry(BatchMessage):
    """A container image, and the registry to pull it from."""

    image: Annotated[Required, AfterValidator(checked_image)]
    server_url: str = ""
    credentials: RegistryCredentials | None = None

    @property
    def full_name(self) -> str:
        """The image's name with its registry, as Docker reads it, whatever registries podman is set to search."""
        server = re.sub(r"^https?://", "", self.server_url).partition("/")[0]
        first, slash, _ = self.image.partition("/")
        names_its_registry = slash and (first == "localhost" or re.search("[.:]", first))
        if names_its_registry or not server or server.endswith("docker.io"):
            return self.image
        return f"{server}/{self.image}"

    @model_validator(mode="after")
    def _check_full_name(self) -> "ImageSourceRegistry":
        checked_image(self.full_name)
        return self


class ContainerSettings(BatchMessage):
    """The container that the job runs in."""

    image_source_registry: ImageSourceRegistry
    shm_size: str = ""


class Mount(BatchMessage):
    """The base of the kinds of storage that a job mounts. Corral links each to a volume, and mounts nothing."""

    relative_mount_path: Annotated[str, AfterValidator(_mount_path)]

    @property
    def source(self) -> tuple[str, str]:
        """The name of the share, container or server that it mounts, and a folder in that."""
        return "", ""


class _Storage(Mount):
    account_name: str = ""
    credentials: Any = WriteOnly


class FileShare(_Storage):
    """A mount of an Azure Files share."""

    azure_file_url: str = ""
    file_mode: Text = "0777"
    directory_mode: Text = "0777"

    @property
    def source(self) -> tuple[str, str]:
        # The URL is https://HOST/SHARE/FOLDER.
        path = self.azure_file_url.partition("//")[2].partition("/")[2]
        share, _, folder = path.partition("/")
        return share, folder


class BlobFileSystem(_Storage):
    """A mount of an Azure Blob Storage container."""

    container_name: str = ""
    mount_options: str | None = WriteOnly

    @property
    def source(self) -> tuple[str, str]:
        return self.container_name, ""


class FileServer(Mount):
    """A mount of a Batch AI NFS server."""

    file_server: ResourceId
    source_directory: str = ""
    mount_options: str | None = WriteOnly

    @property
    def source(self) -> tuple[str, str]:
        return self.file_server.id.rpartition("/")[2], self.source_directory


class UnmanagedFileSystem(Mount):
    """A mount that the job would make with a command of its own. The command is never run."""

    mount_command: str | None = WriteOnly


class MountVolumes(BatchMessage):
    """All of a job's mounts, by kind."""

    azure_file_shares: list[FileShare] = Field(default_factory=list, max_length=64)
    azure_blob_file_systems: list[BlobFileSystem] = Field(default_factory=list, max_length=64)
    file_servers: list[FileServer] = Field(default_factory=list, max_length=64)
    unmanaged_file_systems: list[UnmanagedFileSystem] = Field(default_factory=list, max_length=64)

    @property
    def all(self) -> list[Mount]:
        return [
            *self.azure_file_shares,
            *self.azure_blob_file_systems,
            *self.file_servers,
            *self.unmanaged_file_systems,
        ]


class InputDirectory(BatchMessage):
    """A folder that the job finds in $AZ_BATCHAI_INPUT_<id>."""

    id: Annotated[str, AfterValidator(checked_input_name)]
    path: Required


class OutputDirectory(BatchMessage):
    """A folder that the job finds in $AZ_BATCHAI_OUTPUT_<id>."""

    id: Annotated[str, AfterValidator(checked_output_name)]
    path_prefix: Required
    path_suffix: str = ""
    type: str = "custom"
    create_new: bool = True


class Variable(BatchMessage):
    """An environment variable."""

    name: VariableName
    value: Text


class Secret(BatchMessage):
    """An environment variable whose value is kept secret."""

    name: VariableName
    value: Text | None = WriteOnly
    value_secret_reference: VaultReference = None


class Constraints(BatchMessage):
    """The job's time limit and number of retries."""

    max_wall_clock_time: (
        Annotated[timedelta, Field(gt=timedelta(0), le=timedelta(days=3650)), BeforeValidator(_duration)] | None
    ) = None
    max_retry_count: Annotated[Integer, Field(ge=0, le=1000)] = 0


class Properties(BatchMessage):
    """What the job runs, and where. Exactly one of the toolkits' settings must be given."""

    node_count: Count
    std_out_err_path_prefix: Required
    cluster: ResourceId | None = None
    experiment_name: Annotated[str, StringConstraints(max_length=256)] = ""
    priority: Annotated[
        Integer,
        Field(ge=-MAX_PRIORITY, le=MAX_PRIORITY),
        BeforeValidator(lambda priority: _PRIORITIES.get(str(priority).lower(), priority)),
    ] = 0
    container_settings: ContainerSettings | None = None
    mount_volumes: MountVolumes = MountVolumes()
    job_preparation: CommandLine | None = None
    input_directories: list[InputDirectory] = Field(default_factory=list, max_length=256)
    output_directories: list[OutputDirectory] = Field(default_factory=list, max_length=255)
    environment_variables: list[Variable] = Field(default_factory=list, max_length=1000)
    secrets: list[Secret] = Field(default_factory=list, max_length=1000)
    constraints: Constraints = Constraints()
    custom_toolkit_settings: CommandLine | None = None
    py_torch_settings: PyTorchSettings | None = None
    tensor_flow_settings: TensorFlowSettings | None = None
    chainer_settings: MpiScriptSettings | None = None
    cntk_settings: CntkSettings | None = None
    caffe_settings: CaffeSettings | None = None
    caffe2_settings: Caffe2Settings | None = None
    horovod_settings: MpiScriptSettings | None = None
    custom_mpi_settings: CustomMpiSettings | None = None


class BatchJob(BatchMessage):
    """A whole job.json."""

    properties: Properties
    location: str = ""
    tags: dict[str, Text] = Field(default_factory=dict, max_length=50)
    subscription: Annotated[str, StringConstraints(pattern=r"^\w[\w.-]{0,63}$")] = "corral"
    """The Batch AI API fills this in from the request's path."""
